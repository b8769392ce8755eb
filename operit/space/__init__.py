"""Who is a member and what each may do, as a projection of a signed log."""
