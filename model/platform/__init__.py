"""What a board and its hypervisor cost, and under which conditions."""
