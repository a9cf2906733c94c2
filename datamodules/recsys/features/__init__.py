"""Side features of users and items: reading them, fitting their encoding, and their tables."""
