package dev.cairn.cli.internal.serve;

import com.fasterxml.jackson.core.JsonGenerator;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.internal.handover.HeldFamily;
import java.io.IOException;
import java.util.List;

/** How the script and this process describe tensors to each other. */
final class TensorJson {
  private TensorJson() {}

  static TensorInfo tensor(Request part) {
    return new TensorInfo(part.text("name"), part.text("dtype"), part.numbers("shape"));
  }

  static Region region(Request part) {
    return new Region(part.numbers("offsets"), part.numbers("lengths"));
  }

  static HeldFamily family(Request family) {
    return new HeldFamily(
        family.text("name"),
        HeldFamily.Kind.valueOf(family.text("kind")),
        family.list("parts").stream()
            .map(
                part ->
                    new HeldFamily.Part(
                        tensor(part),
                        region(part),
                        HeldFamily.Role.valueOf(part.text("role")),
                        part.flag("replicated")))
            .toList());
  }

  /** Writes each tensor's type and shape under its name. */
  static void write(JsonGenerator out, List<TensorInfo> tensors) throws IOException {
    out.writeStartObject();
    for (TensorInfo tensor : tensors) {
      out.writeArrayFieldStart(tensor.name());
      out.writeString(tensor.dtype());
      out.writeArray(
          tensor.shape().stream().mapToLong(Long::longValue).toArray(), 0, tensor.shape().size());
      out.writeEndArray();
    }
    out.writeEndObject();
  }
}
