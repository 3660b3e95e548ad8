"""`input.level`, for the formats that store an image at several resolutions."""


class UnknownLevelError(Exception):
    pass


def check_level(level: int, count: int) -> None:
    if level >= count:
        held = f"has levels 0 to {count - 1}" if count > 1 else "is not OME-Zarr of several levels"
        raise UnknownLevelError(f"the input {held}, so level {level} cannot be read")
