"""Steps from geography, learning, chemistry, tracking and graphics."""
