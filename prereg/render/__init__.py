"""`depthwall report`: runs written up for a reader, from their JSON alone."""
