"""`operit doctor`: each check turns facts into findings, and mends nothing."""
