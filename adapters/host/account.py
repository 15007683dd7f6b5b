"""Finds the account under which this process runs."""

import os
import pwd
import socket

from ...domain.values.accounts import Account


def this_account() -> Account:
    """Returns the process's real user and its host. Variables such as `USER` have no effect."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run under a number that has no name.
        user = f"uid {os.getuid()}"
    return Account(user=user, host=socket.gethostname())
