"""Item sets: columns of one length, such as features and labels."""
