"""The form in which users' code is analysed and differentiated: structured SSA over numbers and plain memory."""
