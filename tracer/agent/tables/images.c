/* Code images: reading one, finding its size, and telling the recorder what it was built from. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tables.h"

#define FATBIN_MAGIC 0xBA55ED50u
#define WRAPPER_MAGIC 0x466243B1u

static bool starts_with(const void *data, uint32_t magic) { return !strncmp(data, (const char *)&magic, 4); }

const void *unwrapped(const void *image) {
    return starts_with(image, WRAPPER_MAGIC) ? ((const void *const *)image)[1] : image;
}

size_t image_size(const void *image) {
    const uint8_t *bytes = image;
    if (starts_with(image, FATBIN_MAGIC))
        return *(const uint16_t *)(bytes + 6) + *(const uint64_t *)(bytes + 8);
    if (strncmp(image, ELFMAG, SELFMAG)) return strlen(image);
    const Elf64_Ehdr *header = image;
    const Elf64_Shdr *sections = (const void *)(bytes + header->e_shoff);
    size_t count = header->e_shnum || !header->e_shoff ? header->e_shnum : sections->sh_size;
    size_t size = MAX(header->e_shoff + count * sizeof *sections,
                      header->e_phoff + header->e_phnum * header->e_phentsize);
    /* What a section of one of NVIDIA's own types takes in the file cannot be told, but it precedes the
     * tables. */
    for (size_t i = 0; i < count; i++)
        if (sections[i].sh_type != SHT_NOBITS && sections[i].sh_type < SHT_LOPROC)
            size = MAX(size, sections[i].sh_offset + sections[i].sh_size);
    return size;
}

void *read_image(const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    struct stat status;
    char *data = !fstat(file, &status) && status.st_size < MOST_IMAGE_BYTES ? zeroed(status.st_size) : NULL;
    ssize_t got;
    while (data && (got = TEMP_FAILURE_RETRY(read(file, data + *size, status.st_size - *size))) > 0)
        *size += got;
    close(file);
    return data;
}

void send_job(enum Question kind, uint64_t job, const void *data, size_t size) {
    if (size < MOST_IMAGE_BYTES) free(ask(kind, WORDS(job), data, size, NULL, 0).block);
}

void send_built(uint64_t job, const void *image) { send_job(ASK_BUILT, job, image, image_size(image)); }

/* A program linked from relocatable device code lists the fatbins that it was linked from. */
void send_linked_sources(const void *wrapper) {
    const struct {
        uint32_t magic, version;
        const void *linked, *const *parts;
    } *header = wrapper;
    if (header->version != 2 || !header->parts) return;
    for (const void *const *part = header->parts; *part; part++)
        send_job(ASK_SOURCE, (uint64_t)wrapper, unwrapped(*part), image_size(unwrapped(*part)));
    send_built((uint64_t)wrapper, header->linked);
    send_job(ASK_FORGET, (uint64_t)wrapper, NULL, 0);
}
