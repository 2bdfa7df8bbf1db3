"""Makes a stack visible: to a shell, a user, a machine or one Python environment."""
