from trainer.tasks.formats.rankwise import FORMAT as FORMAT
