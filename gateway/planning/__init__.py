"""From a Turn to a Plan. Nothing here touches the network."""
