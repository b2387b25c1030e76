"""Why a command stopped. `main` prints the message as one line and exits with the code."""


class Failure(Exception):
    exit_code = 1


class WrongUsage(Failure):
    exit_code = 2
