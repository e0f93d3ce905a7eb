"""Factories, fakes and runners that the tests share."""
