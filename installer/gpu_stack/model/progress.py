"""How long jobs report. The base class stays silent; the command line draws bars."""


class Progress:
    """Any thread may call these."""

    def step(self, message: str) -> None:
        """A new stage begins, or something happened that the user should hear of at once."""

    def expect(self, size: int | None) -> None:
        """This many more bytes will be downloaded; None when the size is not known."""

    def advance(self, size: int) -> None:
        """This many more bytes have arrived."""
