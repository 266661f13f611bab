"""Tables of times as people save them, read in bounded memory."""
