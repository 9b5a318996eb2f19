"""What the user should know about how their environment is read."""

from ding_marl.errors import notice


class Notes:
    """Shared by the copies of one environment, so that each topic is raised once."""

    def __init__(self, quiet: bool = False) -> None:
        self.said: dict[str, str] = {}
        self._quiet = quiet

    def say(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said[topic] = message
            if not self._quiet:
                notice(message)
