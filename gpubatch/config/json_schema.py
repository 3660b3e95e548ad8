"""The job's models as a JSON Schema, from which editors complete and check job files."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gpubatch.config.schema import Job


class _ForEditors(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """Leave out `null`, which editors would offer for every optional key."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Show only defaults that are words: others are held in a form that cannot be typed."""
        is_word = isinstance(schema.get("default"), str)
        return super().default_schema(schema) if is_word else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def job_schema() -> dict[str, Any]:
    # Draft 7 is the one that all editors know, and it keeps shared parts under another name.
    schema = Job.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_ForEditors
    )
    schema["definitions"] = schema.pop("$defs")
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema}
