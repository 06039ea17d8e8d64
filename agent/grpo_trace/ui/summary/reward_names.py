"""Two roles may each have a reward function of one name. Their values must not be pooled."""


class RewardNames:
    """The first role to report a name keeps it, and another's becomes `role/name`."""

    def __init__(self) -> None:
        self._roles: dict[str, str] = {}

    def shown(self, role: str, name: str) -> str:
        return name if self._roles.setdefault(name, role) == role else f"{role}/{name}"
