"""What can be installed, and from where. It never uses the network."""
