# The extension is private, and the classes that wrap it carry the types.
from typing import Any

def __getattr__(name: str) -> Any: ...
