"""Takes fresh measurements on a Linux machine, a KVM host or a board."""
