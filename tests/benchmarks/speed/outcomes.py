"""The two ways in which a case ends without a figure."""


class Skipped(Exception):
    """This machine lacks something that the case needs."""


class Failed(Exception):
    """A server did not start, or its answer was wrong."""


def expect(condition, what):
    if not condition:
        raise Failed(f"Expected {what}.")
