"""The tags that the log keeps on our files, to say where each came from."""

from gpu_stack.model.artifacts import Artifact, Product

GENERATED = "generated"
ENVIRONMENT = "environment"
"""The owner of the scripts that set variables. They are not this package's to remove."""


def owner_of(product: Product, artifact: Artifact) -> str:
    return f"{product.name}/{artifact.file}"


def product_in(owner: str) -> str:
    return owner.partition("/")[0]


def archive_in(owner: str) -> str:
    return owner.partition("/")[2]
