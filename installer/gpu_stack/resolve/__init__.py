"""Machine, request and catalog in; a selection with its reasons out. Nothing here touches the machine."""
