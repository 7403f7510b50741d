"""What the pages of all apps share: reading a request, downloads, template filters and a config's form fields."""
