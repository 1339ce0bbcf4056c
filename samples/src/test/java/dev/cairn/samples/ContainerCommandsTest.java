package dev.cairn.samples;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.support.Child;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The exact command that the batch script gives to each container runtime. */
@Tag("external")
class ContainerCommandsTest {
  @TempDir Path home;

  private String command(String runtime, String store) throws IOException {
    Path bin = Files.createDirectories(home.resolve("bin"));
    Files.writeString(bin.resolve("srun"), "#!/bin/sh\nshift 5\necho \"$@\"\n")
        .toFile()
        .setExecutable(true);
    Files.createDirectories(home.resolve(".aws"));
    Files.createDirectories(home.resolve(".config/gcloud"));
    return Child.run(
            List.of(
                "env",
                "-i",
                "PATH=" + bin + ":/usr/bin:/bin",
                "HOME=" + home,
                "GOOGLE_APPLICATION_CREDENTIALS="
                    + Files.writeString(home.resolve("key.json"), "{}"),
                "CKPT_DIR=" + store,
                "CAIRN_RUNTIME=" + runtime,
                "CAIRN_IMAGE=image",
                "CAIRN_SCRATCH=/scratch",
                "SLURM_SUBMIT_DIR=.",
                "SLURM_JOB_ID=1",
                "MASTER_ADDR=127.0.0.1",
                "slurm/train.sbatch"))
        .strip()
        .replace(home.toString(), "~");
  }

  @Test
  void apptainerGetsCredentialsOnlyForABucket() throws IOException {
    assertThat(command("apptainer", "gs://bucket"))
        .isEqualTo(
            "apptainer exec --nv --no-home --bind /scratch,~/.aws,~/.config/gcloud,~/key.json image /opt/cairn/samples/train-distributed --until-epoch 8");
    assertThat(command("apptainer", home + "/store")).contains("--bind /scratch,~/store image");
  }

  @Test
  void podmanGetsTheFilesAndTheVariablesThatLeadToThem() throws IOException {
    assertThat(command("podman-hpc", "s3://bucket"))
        .isEqualTo(
            "podman-hpc run --rm --gpu --net=host --read-only --volume /scratch:/scratch --volume ~/.aws:~/.aws --volume ~/.config/gcloud:~/.config/gcloud --volume ~/key.json:~/key.json --env SLURM_* --env MASTER_* --env AWS_* --env AZURE_* --env GOOGLE_* --env CLOUDSDK_CONFIG --env HOME --env CKPT_DIR --env DJL_CACHE_DIR --env CAIRN_STAGING_DIR image /opt/cairn/samples/train-distributed --until-epoch 8");
  }
}
