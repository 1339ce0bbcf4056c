package dev.cairn.cli.internal.serve;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.cairn.Checkpoint;
import dev.cairn.StorageMetadata;
import dev.cairn.cli.internal.output.JsonText;
import dev.cairn.tensors.TensorPart;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Loads one checkpoint into {@code cairn.torch.State}. The script sees what is stored, and names
 * the parts that it wants. Those go through shared memory in batches: one is read and verified
 * while the script copies the one before into its tensors.
 */
final class ServedLoad {
  private final Script script;
  private final Checkpoint checkpoint;
  private final Map<String, Tensors> families = new HashMap<>();

  ServedLoad(Script script, Checkpoint checkpoint) {
    this.script = script;
    this.checkpoint = checkpoint;
  }

  /** Shows the script those of the request's files and families that the checkpoint has. */
  StorageMetadata load(Request request, ServedSnapshots snapshots) throws IOException {
    Map<String, String> files = new HashMap<>();
    for (String name : request.words("files")) {
      if (checkpoint.metadata().resources().containsKey(name)) {
        files.put(name, new String(checkpoint.readAllBytes(name), UTF_8));
      }
    }
    for (String family : files.isEmpty() ? List.<String>of() : Tensors.families(checkpoint)) {
      if (request.words("families").contains(family)) {
        families.put(family, Tensors.of(checkpoint, family));
      }
    }
    Request wanted = script.ask("plan", describe(files));
    SharedMemory memory = snapshots.memory(0, wanted);
    List<Request> batches = wanted.list("batches");
    read(batches, 0, memory);
    for (int i = 0; i < batches.size(); i++) {
      int batch = i;
      script.ask(
          "take",
          out -> out.writeNumberField("batch", batch),
          () -> read(batches, batch + 1, memory));
    }
    return checkpoint.metadata();
  }

  private JsonText.Content describe(Map<String, String> files) {
    return out -> {
      out.writeStringField("checkpoint", checkpoint.toString());
      out.writeObjectFieldStart("files");
      for (Map.Entry<String, String> file : files.entrySet()) {
        out.writeStringField(file.getKey(), file.getValue());
      }
      out.writeEndObject();
      out.writeObjectFieldStart("families");
      for (Map.Entry<String, Tensors> family : families.entrySet()) {
        out.writeFieldName(family.getKey());
        TensorJson.write(out, family.getValue().list());
      }
      out.writeEndObject();
    };
  }

  private void read(List<Request> batches, int batch, SharedMemory memory) throws IOException {
    Map<String, List<TensorPart>> byFamily = new LinkedHashMap<>();
    for (Request part :
        batch < batches.size() ? batches.get(batch).list("parts") : List.<Request>of()) {
      byFamily
          .computeIfAbsent(part.text("family"), family -> new ArrayList<>())
          .add(
              new TensorPart(
                  TensorJson.tensor(part),
                  TensorJson.region(part),
                  memory.slice(part.number("at"), part.count("bytes"))));
    }
    for (Map.Entry<String, List<TensorPart>> parts : byFamily.entrySet()) {
      requireNonNull(families.get(parts.getKey())).read(parts.getValue());
    }
  }
}
