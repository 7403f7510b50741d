"""GAGAR: advantage moves from worse passers to better ones, and the passers' sum is kept. Other trainers use it too."""

from rankwise.credit.method import GAGAR

METHOD = GAGAR
