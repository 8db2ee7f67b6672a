"""The one kind of problem that a node takes from a peer."""

from typing import Annotated

from pydantic import Field

from fleet_node.contract.value import Value


class Exercise(Value):
    text: str = Field(min_length=10, max_length=1500)
    solution: str = Field(min_length=1, max_length=8000)
    tests: list[Annotated[str, Field(max_length=1000)]] = Field(min_length=2, max_length=12)
