# A small classifier of the columns "features" and "labels", for datamodule=itemset.
_target_: freshbatch.models.item_classifier.ItemClassifier
hidden: 64
lr: 0.01
