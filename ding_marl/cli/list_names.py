"""`ding-marl list`."""


def command() -> None:
    """List the zoo's configs and every registry."""
    from ding_marl.registry import REGISTRIES

    for registry in REGISTRIES:
        print(f"{registry.kind}: {', '.join(registry.names())}")
