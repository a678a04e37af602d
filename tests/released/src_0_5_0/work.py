"""The code of the functions in app_0_5_0."""

handler = print
