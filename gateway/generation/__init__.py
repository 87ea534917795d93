"""From a Plan to events. One reply may take several upstream requests."""
