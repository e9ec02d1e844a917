name: prompt_assistant
description: >
  Takes the place of image_generator. It finds the five most similar prompts in an index of good
  ones, has the model rewrite the request in their style, and hands that to the original generator.

settings:
  # prompts.csv is a small model-written set. For 10,000 prompts of DiffusionDB (Wang et al., CC0):
  #   hf://datasets/poloclub/diffusiondb/metadata.parquet
  PROMPTS: prompts.csv

using: [image]

rag:
  source_path: $PROMPTS
  column: prompt
  below: {prompt_nsfw: 0.1, image_nsfw: 0.2}
  limit: 10000

tool_box:
  - tools:
      - name: improve_prompt
        replaces: image_generator
        then: image_generator
        max_shown_output: 1000
        query:
          top_k: 5
          sources: false
          template: |
            These prompts for an image generator are about other subjects. They only show a style:

            {context_str}

            The picture to make is: {query_str}

            Write one prompt for it, on one line. Begin with that subject and keep all its details.
            Then add a few phrases, separated by commas, for light, mood and art style. Take no
            object, creature or place from the prompts above. Reply with the prompt alone.
          refine_template: |
            This is a prompt for a picture of {query_str}: {existing_answer}

            These are more good prompts:

            {context_msg}

            Improve the prompt in their style, keeping its subject. Reply with the prompt and nothing else.
