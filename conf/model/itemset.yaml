defaults: [item_classifier]
