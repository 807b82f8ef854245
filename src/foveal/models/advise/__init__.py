"""ADVISE, which ranks statements about an advertisement."""
