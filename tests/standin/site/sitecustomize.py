"""Puts the stand-in into CuPy as soon as a process imports it."""

import importlib.machinery
import sys


class _AfterImport:
    def find_spec(self, name, path, target=None):
        if name != "cupy":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_replace(module):
            execute(module)
            from tests.standin.runtime import install

            install(setattr)

        spec.loader.exec_module = execute_and_replace
        return spec


sys.meta_path.insert(0, _AfterImport())
