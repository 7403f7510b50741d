"""One file for each value of credit.mode. To add a method, write its file here and add its name to CreditMode."""

from importlib import import_module

from rankwise.credit.method import Method
from rankwise.records import CreditMode


def method_named(mode: CreditMode) -> Method:
    method: Method = import_module(f"{__name__}.{mode}").METHOD
    return method
