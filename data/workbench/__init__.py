"""Running and measuring on this machine. A workbench runs what it is told, and chooses nothing."""
