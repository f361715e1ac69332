"""What the suites share: measuring, inputs and reporting."""
