"""The command line. Each command is a thin call to a public function."""
