"""From Procedures to structured SSA. Calls are inlined, and array expressions become loops over elements."""
