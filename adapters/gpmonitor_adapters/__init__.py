"""Everything that knows a host library. Each adapter imports only its own host."""
