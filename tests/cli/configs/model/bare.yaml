# A model with no options, whose class the test names.
_target_: ???
