"""What `scan`, `while_loop`, `cond` and `vmap` are made of: traced bodies, their operators, and their derivatives."""
