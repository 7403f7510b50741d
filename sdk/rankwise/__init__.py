"""What another trainer imports: records, the arithmetic of credit, and graders. No torch and no Django."""
