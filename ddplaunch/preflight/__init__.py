"""What is found out about the nodes before a launch, and the checks that judge it."""
