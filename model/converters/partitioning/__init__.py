"""The configurations of hypervisors that divide a board among guests at boot."""
