"""`ding-marl config`."""

import io

from ding_marl.cli.shared import ConfigWords, Env, PolicyName, config_from, results_only
from ding_marl.errors import notice


def command(words: ConfigWords = None, env: Env = None, policy: PolicyName = None) -> None:
    """Print a config as YAML, with every default filled in."""
    with results_only() as results:
        from ding_marl.config.files import to_yaml

        if isinstance(results, io.TextIOWrapper):  # a config file is read as UTF-8 in every locale
            results.reconfigure(encoding="utf-8", errors=results.errors)
        config = config_from(words, env, policy)
        print(to_yaml(config.recordable()[0]), end="", file=results)
        if config.plan and not config.planned:
            notice(
                "A run plans the keys that are unset. To train from this listing, delete those that it may."
            )
