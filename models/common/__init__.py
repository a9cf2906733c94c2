"""The parts that the models of several tasks share."""
