"""What a system is and how it behaves. Nothing here prints or plots."""
