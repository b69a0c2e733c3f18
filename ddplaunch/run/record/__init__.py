"""What a run leaves on the launcher, under `.ddplaunch/` beside the spec."""
