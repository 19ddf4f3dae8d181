"""Tables of molecules, counted as they stream by. The table itself is never held or stored."""
